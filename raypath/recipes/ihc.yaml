description: Scores of a marker that is stained with DAB, for `run ihc`
task: tile
mpp: 0.5
compartment: nucleus
cells: all

/*
 * Gives the image that is open in QuPath (0.4 or later) its TMA grid from raypath, with patients and scores.
 *
 * Copy the folder that holds this script into the folder of your QuPath project, or write its path below.
 * Then choose Run, or Run for project.
 */
String folderPath = ''

import qupath.lib.objects.PathObjects
import qupath.lib.objects.hierarchy.DefaultTMAGrid

def imageData = getCurrentImageData()
String image = imageData.getServer().getMetadata().getName()
def hierarchy = imageData.getHierarchy()
if (hierarchy.getTMAGrid() != null) {
    // A new grid would take with it all that lies in the old one's cores.
    throw new IllegalStateException(image + ' has a TMA grid already. Delete that first, if you want to replace it.')
}

if (!folderPath && getProject() == null) {
    throw new IllegalStateException('No project is open. Write the folder of the grids into this script, as folderPath.')
}
File folder = folderPath ? new File(folderPath) : new File(getProject().getPath().getParent().toFile(), 'qupath')
def grids = (folder.listFiles() ?: []).findAll { it.name.endsWith('.qptma') }.collect { it.readLines('UTF-8') }
// The second line of each is its slide's id.
def names = [image, image.replaceFirst(/\.\w+$/, ''), image.replaceFirst(/(?i)\.ome\.\w+$/, '')]
List<String> lines = names.findResult { name -> grids.find { it[1] == name } }
if (lines == null) {
    throw new FileNotFoundException(folder.path + ' has no grid for ' + image + '. Name the image after its slide_id.')
}

def measurements = lines[2].split('\t').toList().drop(1)
int width = Integer.parseInt(lines[3].split(':')[1].trim())
def header = lines[5].split('\t').toList()
def cores = lines.drop(6).collect { line ->
    Map<String, String> cells = [header, line.split('\t', -1).toList()].transpose().collectEntries()
    def (x, y, w, h) = ['X', 'Y', 'Width', 'Height'].collect { Double.parseDouble(cells[it]) }
    def core = PathObjects.createTMACoreObject(x, y, w, h, cells['Present'] != 'true')
    core.setName(cells['Core name'])
    if (cells['Case ID']) {
        core.setCaseID(cells['Case ID'])
    }
    cells.findAll { name, text -> name.startsWith('raypath ') && text }.each { name, text ->
        if (name in measurements) {
            core.getMeasurementList().put(name, Double.parseDouble(text))
        } else if (core.respondsTo('getMetadata')) {
            core.getMetadata().put(name, text)
        } else {
            core.putMetadataValue(name, text)
        }
    }
    core.getMeasurementList().close()
    core
}
hierarchy.setTMAGrid(DefaultTMAGrid.create(cores, width))
println 'Imported ' + cores.size() + ' positions into ' + image

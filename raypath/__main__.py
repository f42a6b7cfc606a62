from raypath.cli import main

main(prog_name="raypath")

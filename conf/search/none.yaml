# Empty, to fill from the command line.
{}

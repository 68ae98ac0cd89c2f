# The CSV log alone.
{}

# No loss on the projected objects.
{}

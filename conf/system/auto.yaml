# Names no system. A checkpoint then works alone, and without one system=pretrained does. Setting
# any key names that system too.
{}

# No preset: the predictions hold no markup.
{}

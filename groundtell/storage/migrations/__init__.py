"""Opens what earlier releases stored. The rest of the code knows only today's formats."""

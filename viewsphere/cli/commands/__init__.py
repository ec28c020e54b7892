"""One module for each group of commands. Heavy imports go inside the commands, to keep --help quick."""

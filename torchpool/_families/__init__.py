"""One file for each operation: its operators, with their derivatives and their forms in torch's
operators, then its functions and its layers."""

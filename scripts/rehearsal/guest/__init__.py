"""Files that run inside the virtual machine, to simulate the board, the camera and the keypad."""

"""The shape check, which measures finger roundness from the white frame and the side-lit frame."""

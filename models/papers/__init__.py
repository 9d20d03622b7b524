"""The baseline methods of the paper and the thesis: classifiers, finger regions and published experiments."""

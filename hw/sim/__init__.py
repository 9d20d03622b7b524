"""A simulated box: the real drivers on mock pins, and a sensor that renders synthetic or recorded hands."""

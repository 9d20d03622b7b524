"""The command-line interface. `build_app` registers the `app` of every module in this package."""

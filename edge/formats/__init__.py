"""Import and export formats: images, spreadsheets, member lists and events."""

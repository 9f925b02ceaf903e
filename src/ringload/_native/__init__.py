"""The extension modules, built from ext/."""

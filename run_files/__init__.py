"""The one owner of a run's folder: its rows, settings, state and audio, with their versions and migrations."""

"""The bundled synthetic speech."""

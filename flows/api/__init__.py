"""The functions and classes that `import recmill` offers. The command line calls the same ones."""

"""What every importer needs: lowerings, the boundary of the model, and obstacles."""

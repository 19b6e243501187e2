"""Trees in photos from the ground: their outlines, crowns and trunks, and their sizes."""

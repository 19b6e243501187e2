"""What the photo jobs share."""

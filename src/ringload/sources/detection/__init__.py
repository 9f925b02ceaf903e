"""Images with boxes, masks and keypoints."""

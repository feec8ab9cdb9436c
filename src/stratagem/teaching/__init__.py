"""What `teach` does: it races guides, samples under the winners, and anchors the model."""

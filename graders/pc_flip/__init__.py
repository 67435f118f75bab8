"""PC-FLIP: asks what the action does in this scene."""

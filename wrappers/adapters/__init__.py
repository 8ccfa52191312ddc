"""These present a scene through the interfaces of SB3 and Gymnasium."""

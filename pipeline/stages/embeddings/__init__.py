"""This package has the stages that embed tag profiles, and the code that all encoders share."""

"""What a reviewer and a deployment need of a result: plots, a page, a second check, an export."""

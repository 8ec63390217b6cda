"""The GPU as one more filter. Importing its modules needs the extra `gpu`."""

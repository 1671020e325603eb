"""Code for both the controller and the services. It needs no inventory, engine or terminal."""

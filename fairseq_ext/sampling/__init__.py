"""Which rows make up each batch of each epoch, as pure functions of counts and seeds."""

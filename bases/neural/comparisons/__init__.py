"""The networks that the steerable neural field is compared with. Nothing moves in them."""

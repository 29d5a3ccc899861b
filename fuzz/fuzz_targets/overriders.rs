#![no_main]

fleetwake_fuzz::target!(overriders);

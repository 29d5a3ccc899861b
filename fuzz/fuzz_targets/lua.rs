#![no_main]

fleetwake_fuzz::target!(lua);

#![no_main]

fleetwake_fuzz::target!(jsonpath);

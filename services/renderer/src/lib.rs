//! Renders one Work for each cluster of a binding.

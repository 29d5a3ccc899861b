//! What happens to copies on a member: replacement, removal, fights and refusals.

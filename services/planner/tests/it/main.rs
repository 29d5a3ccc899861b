//! `plan` as its users meet it: text in, text out.

mod api_page;
mod examples;
mod files;
mod fixture;
mod live;
mod migration;
mod mistakes;
mod offline;
mod world;

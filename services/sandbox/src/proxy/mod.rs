//! Loopback proxies that make a server slow, silent or unwilling.

mod http;
mod tcp;

pub use self::{
    http::{Fault, HttpProxy, SeenRequest},
    tcp::{Mode, TcpProxy},
};

use std::{
    io::ErrorKind,
    time::{Duration, Instant},
};

use fleetwake_sandbox::{Mode, TcpProxy};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

async fn proxied_echo() -> (TcpProxy, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = TcpProxy::start(listener.local_addr().unwrap()).unwrap();
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let (mut from, mut to) = connection.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        }
    });
    let mut client = TcpStream::connect(proxy.address()).await.unwrap();
    echo(&mut client).await;
    (proxy, client)
}

async fn echo(client: &mut TcpStream) {
    client.write_u8(7).await.unwrap();
    assert_eq!(client.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn a_delay_holds_back_requests_on_open_connections() {
    let (proxy, mut client) = proxied_echo().await;
    let (delay, start) = (Duration::from_millis(80), Instant::now());
    proxy.set_delay(delay);
    echo(&mut client).await;
    assert!(start.elapsed() >= delay);
}

#[tokio::test]
async fn a_hung_proxy_is_silent_and_loses_nothing() {
    let (proxy, mut client) = proxied_echo().await;
    proxy.set_mode(Mode::Hang).await.unwrap();
    client.write_u8(9).await.unwrap();
    assert!(timeout(Duration::from_millis(100), client.read_u8()).await.is_err());
    proxy.set_mode(Mode::Pass).await.unwrap();
    assert_eq!(client.read_u8().await.unwrap(), 9);
}

#[tokio::test]
async fn a_refusing_proxy_cuts_connections_and_comes_back_on_its_port() {
    let (proxy, mut client) = proxied_echo().await;
    proxy.set_mode(Mode::Refuse).await.unwrap();
    assert!(client.read_u8().await.is_err());
    assert_eq!(TcpStream::connect(proxy.address()).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    proxy.set_mode(Mode::Pass).await.unwrap();
    echo(&mut TcpStream::connect(proxy.address()).await.unwrap()).await;
}

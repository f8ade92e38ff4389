//! An accepted connection, with or without TLS. Its reads and writes fail once the listener has decided to close it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::{Accept, TlsAcceptor};
use tokio_util::sync::{DropGuard, WaitForCancellationFutureOwned};

use super::Peer;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The handshake is a part of the first read or write, so that a slow client holds up no other.
enum State {
    Handshake(Box<Accept<TcpStream>>),
    Open(Box<dyn Stream>),
    Failed,
}

pub struct Socket {
    state: State,
    pub(super) peer: Peer,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
    _guard: DropGuard,
    _permit: OwnedSemaphorePermit,
}

type IoPoll<T> = Poll<io::Result<T>>;

impl Socket {
    pub(super) fn new(
        stream: TcpStream,
        tls: Option<TlsAcceptor>,
        peer: Peer,
        _permit: OwnedSemaphorePermit,
    ) -> Self {
        let state = match tls {
            Some(acceptor) => State::Handshake(Box::new(acceptor.accept(stream))),
            None => State::Open(Box::new(stream)),
        };
        let closed = Box::pin(peer.close.clone().cancelled_owned());
        Self { state, closed, _guard: peer.close.clone().drop_guard(), peer, _permit }
    }

    fn poll_stream(&mut self, context: &mut Context<'_>) -> IoPoll<Pin<&mut Box<dyn Stream>>> {
        if self.closed.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        if let State::Handshake(accept) = &mut self.state {
            let accepted = ready!(Pin::new(accept).poll(context));
            self.state = State::Failed;
            let stream = accepted?;
            if let Some([certificate, ..]) = stream.get_ref().1.peer_certificates() {
                self.peer.certificate.get_or_init(|| certificate.to_vec());
            }
            self.state = State::Open(Box::new(stream));
        }
        Poll::Ready(match &mut self.state {
            State::Open(stream) => Ok(Pin::new(stream)),
            State::Handshake(_) | State::Failed => Err(io::ErrorKind::NotConnected.into()),
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> IoPoll<()> {
        ready!(self.get_mut().poll_stream(context))?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> IoPoll<usize> {
        ready!(self.get_mut().poll_stream(context))?.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> IoPoll<()> {
        ready!(self.get_mut().poll_stream(context))?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> IoPoll<()> {
        ready!(self.get_mut().poll_stream(context))?.poll_shutdown(context)
    }
}

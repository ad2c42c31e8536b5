//! One heartbeat on its socket. It is a byte of flags, which the server echoes, and at times a frame with the load of the
//! sender's machine.

use std::io;

use shoal_hardware::Usage;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::framing::{read_message, write_message};

const WITH_PROGRESS: u8 = 1;
const WITH_USAGE: u8 = 2;

pub struct Heartbeat {
    /// Whether the sender's links have carried bytes since its previous heartbeat.
    pub is_transferring: bool,
    pub usage: Option<Usage>,
}

impl Heartbeat {
    /// Sends this, and waits for its echo.
    pub(crate) async fn exchange(self, socket: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let mut bytes =
            vec![flag(self.is_transferring, WITH_PROGRESS) | flag(self.usage.is_some(), WITH_USAGE)];
        if let Some(usage) = self.usage {
            write_message(&mut bytes, usage).await?;
        }
        socket.write_all(&bytes).await?;
        socket.flush().await?;
        socket.read_u8().await.map(drop)
    }

    /// Reads the next heartbeat, passes it to `report`, and echoes it.
    pub async fn echo(
        socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
        report: impl FnOnce(Self),
    ) -> io::Result<()> {
        let flags = socket.read_u8().await?;
        let usage = if flags & WITH_USAGE == 0 { None } else { Some(read_message(socket).await?) };
        report(Self { is_transferring: flags & WITH_PROGRESS != 0, usage });
        socket.write_u8(flags).await?;
        socket.flush().await
    }
}

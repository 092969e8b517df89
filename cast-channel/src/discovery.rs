//! Finding devices, and being found, by mDNS.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use castflow_wire::printable;
use mdns_sd::{IfKind, ResolvedService, ScopedIp, ServiceDaemon, ServiceEvent, ServiceInfo};
use tokio::time::timeout;

use crate::{Error, PORT};

const SERVICE: &str = "_googlecast._tcp.local.";

/// Long enough for a query to be repeated twice, since Wi-Fi loses multicast.
const SEARCH: Duration = Duration::from_secs(5);

/// Bits of the `ca` record.
const VIDEO_OUT: u64 = 1;
const AUDIO_OUT: u64 = 4;

/// A receiver, as it describes itself. None of this is authenticated.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The name that its owner gave it.
    pub name: String,
    /// Its make, if it says.
    pub model: Option<String>,
    /// Where it accepts the channel: IPv4 if it has that.
    pub address: SocketAddr,
    /// Whether it has a screen, if it says.
    pub has_video: Option<bool>,
}

impl Device {
    fn of(service: &ResolvedService) -> Option<Self> {
        let addresses = service.get_addresses().iter().map(|ip| match ip {
            ScopedIp::V6(ip) if ip.addr().is_unicast_link_local() => {
                SocketAddrV6::new(*ip.addr(), service.get_port(), 0, ip.scope_id().index).into()
            }
            _ => SocketAddr::new(ip.to_ip_addr(), service.get_port()),
        });
        let record = |key| service.get_property_val_str(key).filter(|it| !it.is_empty());
        let instance = mdns_sd::instance_name_unescaped(service.get_fullname());
        let capabilities = record("ca").and_then(|bits| bits.parse::<u64>().ok());
        Some(Self {
            name: printable(record("fn").unwrap_or(&instance)),
            model: record("md").map(printable),
            address: addresses.min()?,
            has_video: capabilities.map(|bits| bits & VIDEO_OUT != 0),
        })
    }
}

/// The devices on the local networks that answer within `wait`, by name.
pub async fn discover(wait: Duration) -> Result<Vec<Device>, Error> {
    browse(wait, |_| false).await
}

/// The address of `device`: an IP address with or without a port, or else a name in any case,
/// which is looked for by mDNS for up to five seconds.
pub async fn locate(device: &str) -> Result<SocketAddr, Error> {
    let name = device.trim();
    if let Some(address) = parse_address(name) {
        return Ok(address);
    }
    let is_it = |device: &Device| device.name.to_lowercase() == name.to_lowercase();
    let found = browse(SEARCH, is_it).await?;
    found.iter().find(|device| is_it(device)).map(|device| device.address).ok_or_else(|| {
        Error::NotFound { name: name.into(), found: found.into_iter().map(|it| it.name).collect() }
    })
}

fn parse_address(text: &str) -> Option<SocketAddr> {
    let bare = text.trim_matches(['[', ']']);
    let with_port = [text.into(), format!("{bare}:{PORT}"), format!("[{bare}]:{PORT}")];
    with_port.iter().find_map(|address| address.parse().ok())
}

async fn browse(wait: Duration, is_enough: impl Fn(&Device) -> bool) -> Result<Vec<Device>, Error> {
    let daemon = Daemon::start()?;
    let events = daemon.0.browse(SERVICE).map_err(failure)?;
    let mut found = BTreeMap::new();
    let listen = async {
        while let Ok(event) = events.recv_async().await {
            match event {
                ServiceEvent::ServiceResolved(service) => {
                    let Some(device) = Device::of(&service) else { continue };
                    let done = is_enough(&device);
                    found.insert(service.fullname, device);
                    if done {
                        break;
                    }
                }
                ServiceEvent::ServiceRemoved(_, name) => _ = found.remove(&name),
                _ => {}
            }
        }
    };
    _ = timeout(wait, listen).await;
    let mut devices: Vec<_> = found.into_values().collect();
    devices.sort_by_key(|device| device.name.to_lowercase());
    Ok(devices)
}

/// Makes a [`Listener`](crate::Listener) known by mDNS for as long as it lives.
#[derive(Debug)]
pub struct Announcement(#[expect(dead_code, reason = "it works until it is dropped")] Daemon);

impl Announcement {
    /// Announces `name` on the interface that has `address`, or on all if that is unspecified.
    pub fn new(name: &str, address: SocketAddr) -> Result<Self, Error> {
        let id = format!("{:032x}", rand::random::<u128>());
        let capabilities = (VIDEO_OUT | AUDIO_OUT).to_string();
        // Senders ignore a receiver that lacks the version (`ve`) or the status (`st`).
        let records = [
            ("id", &*id),
            ("fn", name),
            ("md", "castflow"),
            ("ca", &capabilities),
            ("ve", "02"),
            ("st", "0"),
        ];
        let ips: Vec<IpAddr> =
            Some(address.ip()).filter(|ip| !ip.is_unspecified()).into_iter().collect();
        let (instance, host) = (format!("castflow-{id}"), format!("{id}.local."));
        let service =
            ServiceInfo::new(SERVICE, &instance, &host, &ips[..], address.port(), &records[..]);
        let mut service = service.map_err(failure)?;
        match address.ip() {
            ip if !ip.is_unspecified() => service.set_interfaces(vec![IfKind::Addr(ip)]),
            IpAddr::V4(_) => {
                service = service.enable_addr_auto();
                service.set_interfaces(vec![IfKind::IPv4]);
            }
            IpAddr::V6(_) => service = service.enable_addr_auto(),
        }
        let daemon = Daemon::start()?;
        daemon.0.register(service).map_err(failure)?;
        Ok(Self(daemon))
    }
}

/// The mDNS thread, which would otherwise outlive its handle.
struct Daemon(ServiceDaemon);

impl Daemon {
    fn start() -> Result<Self, Error> {
        ServiceDaemon::new().map(Self).map_err(failure)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.shutdown();
    }
}

impl fmt::Debug for Daemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Daemon")
    }
}

fn failure(error: mdns_sd::Error) -> Error {
    Error::Discovery(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_no_port() {
        let read = |text| parse_address(text).map(|address| address.to_string());
        assert_eq!(read("192.0.2.7").unwrap(), "192.0.2.7:8009");
        assert_eq!(read("192.0.2.7:8010").unwrap(), "192.0.2.7:8010");
        assert_eq!(read("::1").unwrap(), "[::1]:8009");
        assert_eq!(read("[fe80::1%3]").unwrap(), "[fe80::1%3]:8009");
        assert_eq!(read("Living Room"), None);
    }

    #[test]
    fn a_devices_name_cannot_command_a_terminal() {
        let records = [("fn", "TV\u{1b}[2J"), ("ca", "4")];
        let service =
            ServiceInfo::new(SERVICE, "x", "x.local.", "::2,192.0.2.7", 8009, &records[..]);
        let device = Device::of(&service.unwrap().as_resolved_service()).unwrap();
        assert_eq!((&*device.name, device.has_video), ("TV\u{fffd}[2J", Some(false)));
        assert_eq!(device.address.to_string(), "192.0.2.7:8009");
    }
}

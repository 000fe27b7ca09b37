//! What Docker does for a container, and Kubernetes leaves to the guest: a link that stays out of the log, a look at the
//! image's settings, and volumes that start with the image's files.

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsFd,
        unix::{
            fs::{PermissionsExt, chown},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
};

use lifeboat_protocol::message::{BRIDGE_READY, GUEST_IS_KEPT};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Access, FlockOperation, access, flock},
    io::ioctl_fionbio,
    stdio,
};

use crate::{
    files::{copy_contents, copy_tree},
    stream::{self, Got, Outbox},
    users::User,
};

/// In the source of a mount that containerd made for an image's `VOLUME`.
const IMAGE_VOLUME: &str = "/io.containerd.grpc.v1.cri/containers/";

/// Joins stdin and stdout to the guest's socket, until either side ends. It needs no thread, and neither direction
/// waits for the other.
pub fn bridge(socket: &Path) -> io::Result<()> {
    let socket = UnixStream::connect(socket)?;
    rustix::io::write(stdio::stdout(), &[BRIDGE_READY])?;
    let mut directions =
        [(stdio::stdin(), socket.as_fd(), Outbox::default()), (socket.as_fd(), stdio::stdout(), Outbox::default())];
    directions.iter().try_for_each(|(_, to, _)| ioctl_fionbio(to, true))?;
    loop {
        let mut awaited = directions.each_ref().map(|(from, to, held)| match held.is_empty() {
            true => PollFd::from_borrowed_fd(*from, PollFlags::IN),
            false => PollFd::from_borrowed_fd(*to, PollFlags::OUT),
        });
        rustix::io::retry_on_intr(|| poll(&mut awaited, None))?;
        for ((from, to, held), _) in directions.iter_mut().zip(awaited).filter(|(_, fd)| !fd.revents().is_empty()) {
            if held.is_empty() && stream::read(*from, |bytes| held.push(bytes.to_vec())) == Got::End {
                return Ok(());
            }
            held.flush(*to);
        }
    }
}

/// Writes how this process was started, which in a container with no settings of its own is what the image asks for.
pub fn describe(report: &Path) -> io::Result<()> {
    let own = User::own();
    // A user who is named alone has the groups that the image lists.
    let by_name = own.name.filter(|name| User::find(name).is_ok_and(|listed| listed.gid == own.gid));
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let volume = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, _, _, source, target, ..] if source.contains(IMAGE_VOLUME) => Some(target.replace("\\040", " ")),
        _ => None,
    };
    let settings = serde_json::json!({
        "user": by_name.unwrap_or_else(|| format!("{}:{}", own.uid, own.gid)),
        // No WORKDIR looks the same as `/`.
        "working_dir": env::current_dir()?.to_str().filter(|dir| *dir != "/").unwrap_or_default(),
        "volumes": mounts.lines().filter_map(volume).collect::<Vec<_>>(),
    });
    File::create(report)?.write_all(settings.to_string().as_bytes())
}

/// Waits until no other guest uses this state, and keeps others out until the file is closed. A disk that is full or
/// has no locks costs the lock, not the guest.
pub fn lock(state_dir: &Path) -> Option<File> {
    _ = fs::create_dir_all(state_dir);
    let path = state_dir.join("lock");
    let file = File::options().create(true).append(true).open(&path).ok()?;
    _ = fs::set_permissions(path, Permissions::from_mode(0o600));
    flock(&file, FlockOperation::LockExclusive).ok().map(|()| file)
}

/// Makes each kept folder that is missing, whole or not at all: as a copy of the image's, else empty and `user`'s.
pub fn fill(state_dir: &Path, user: &str, kept: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let _lock = lock(state_dir);
    // An unknown user is reported by the guest that serves.
    let owner = User::find(user).ok();
    for (in_image, folder) in kept.iter().filter(|(_, folder)| !folder.exists()) {
        let draft = folder.with_extension("part");
        let make = || {
            _ = fs::remove_dir_all(&draft);
            fs::create_dir_all(draft.parent().unwrap_or(&draft))?;
            match in_image.canonicalize() {
                Ok(source) if source.is_dir() => copy_tree(&source, &draft)?,
                Ok(_) => return Err(ErrorKind::NotADirectory.into()),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    fs::create_dir(&draft)?;
                    fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
                    chown(&draft, owner.as_ref().map(|user| user.uid), owner.as_ref().map(|user| user.gid))?;
                }
                Err(error) => return Err(error),
            }
            fs::rename(&draft, folder)
        };
        make().map_err(|error| io::Error::other(format!("cannot keep {}: {error}", in_image.display())))?;
    }
    Ok(())
}

/// Gives a volume that services share the image's files, unless it has some already.
pub fn seed(in_image: &Path, folder: &Path) -> io::Result<()> {
    let turn = File::open(folder)?;
    _ = flock(&turn, FlockOperation::LockExclusive);
    if in_image.is_dir() && folder.read_dir()?.next().is_none() {
        copy_contents(&in_image.canonicalize()?, folder)?;
    }
    Ok(())
}

/// Leaves this program on the claim, from where the next pod can run it with no init container, and reports that.
pub fn keep_guest(folder: &Path, report: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let draft = folder.join("guest.part");
    let keep = || {
        fs::copy(env::current_exe()?, &draft)?;
        access(&draft, Access::EXEC_OK)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, folder.join("guest"))?;
        File::open(folder)?.sync_all()
    };
    keep().inspect_err(|_: &io::Error| _ = fs::remove_file(&draft))?;
    fs::write(report, GUEST_IS_KEPT)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn a_kept_folder_is_filled_from_the_image_once() -> io::Result<()> {
        let root = tempfile::tempdir()?;
        let at = |path: &str| root.path().join(path);
        fs::create_dir_all(at("image/bin"))?;
        fs::write(at("image/bin/tool"), "first")?;
        fs::set_permissions(at("image/bin/tool"), Permissions::from_mode(0o750))?;
        fs::hard_link(at("image/bin/tool"), at("image/twin"))?;
        symlink("nowhere", at("image/link"))?;
        let kept = [(at("image"), at("claim/a")), (at("absent"), at("claim/b"))];
        fill(&at("state"), "", &kept)?;
        let original = at("image/bin/tool").metadata()?;
        let copy = at("claim/a/bin/tool").metadata()?;
        assert_eq!((copy.mode(), copy.modified()?, copy.nlink()), (original.mode(), original.modified()?, 2));
        assert_eq!(at("claim/a/link").read_link()?, Path::new("nowhere"));
        assert_eq!(at("claim/b").read_dir()?.count(), 0);

        fs::remove_dir_all(at("claim/a/bin"))?;
        fill(&at("state"), "", &kept)?;
        assert!(!at("claim/a/bin").exists());
        Ok(())
    }
}

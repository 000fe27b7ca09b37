//! Users, as Docker reads `USER`. A static program has no name service, so the image's files are read directly.

use std::{collections::BTreeMap, fs, io};

use lifeboat_protocol::{Code, Result, action::WITH_ROOTS_RIGHTS};
use rustix::{
    process::{Gid, Uid, getegid, geteuid},
    thread::{
        CapabilitySets, capabilities, set_capabilities, set_keep_capabilities, set_thread_gid, set_thread_groups,
        set_thread_uid,
    },
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    groups: Vec<u32>,
    pub name: Option<String>,
    pub home: String,
    /// Only for a file action.
    pub has_roots_rights: bool,
}

/// Of users and groups, by their ids.
pub struct Names {
    pub users: BTreeMap<u32, String>,
    pub groups: BTreeMap<u32, String>,
}

impl Names {
    pub fn read() -> Self {
        let names = |path| {
            let file = read(path);
            let listed = records(&file).filter_map(|fields| Some((id(fields.get(2)?)?, (*fields.first()?).to_owned())));
            // Of two with one id, the first counts.
            Vec::from_iter(listed).into_iter().rev().collect()
        };
        Self { users: names("/etc/passwd"), groups: names("/etc/group") }
    }
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl User {
    /// The guest's own.
    pub fn own() -> Self {
        let uid = geteuid().as_raw();
        let gid = getegid().as_raw();
        Self::find(&format!("{uid}:{gid}")).unwrap_or_else(|_| Self::nameless(uid, gid))
    }

    fn nameless(uid: u32, gid: u32) -> Self {
        let home = if uid == 0 { "/root" } else { "/" }.into();
        Self { uid, gid, groups: Vec::new(), name: None, home, has_roots_rights: false }
    }

    /// `spec` is `name`, `uid`, `name:group` or `uid:gid`.
    pub fn find(spec: &str) -> Result<Self> {
        Self::look_up(spec, &read("/etc/passwd"), &read("/etc/group"))
    }

    /// The same, where `spec` may ask for root's rights.
    pub fn find_for_files(spec: &str) -> Result<Self> {
        let plain = spec.strip_prefix(WITH_ROOTS_RIGHTS);
        Ok(Self { has_roots_rights: plain.is_some(), ..Self::find(plain.unwrap_or(spec))? })
    }

    fn look_up(spec: &str, passwd: &str, groups: &str) -> Result<Self> {
        let unknown = |what, name| Code::UnknownUser.because(format!("the image has no {what} `{name}`"));
        let (who, group) = spec.split_once(':').unwrap_or((spec, ""));
        let who = if who == "root" && passwd.is_empty() { "0" } else { who };
        let listed = records(passwd).find_map(|fields| match fields[..] {
            [name, _, uid, gid, _, home, ..] if name == who || uid == who => {
                Some(Self { name: Some(name.into()), home: home.into(), ..Self::nameless(id(uid)?, id(gid)?) })
            }
            _ => None,
        });
        let mut user = listed.or_else(|| Some(Self::nameless(id(who)?, 0))).ok_or_else(|| unknown("user", who))?;
        if group.is_empty() {
            let is_member = |members: &str| members.split(',').any(|member| Some(member) == user.name.as_deref());
            let memberships = records(groups).filter_map(|fields| match fields[..] {
                [_, _, gid, members] if is_member(members) => id(gid),
                _ => None,
            });
            user.groups = memberships.collect();
        } else {
            let listed = records(groups).find(|fields| fields.first() == Some(&group));
            user.gid = id(group).or_else(|| id(listed?.get(2)?)).ok_or_else(|| unknown("group", group))?;
        }
        Ok(user)
    }

    /// In a child: gives up the guest's rights for good, unless the user is to have them.
    pub fn assume(&self) -> io::Result<()> {
        if (self.uid, self.gid) == (geteuid().as_raw(), getegid().as_raw()) {
            return Ok(());
        }
        let groups: Vec<Gid> = self.groups.iter().chain([&self.gid]).map(|&gid| Gid::from_raw(gid)).collect();
        set_thread_groups(&groups)?;
        set_thread_gid(Gid::from_raw(self.gid))?;
        let uid = Uid::from_raw(self.uid);
        if !self.has_roots_rights {
            return Ok(set_thread_uid(uid)?);
        }
        set_keep_capabilities(true)?;
        set_thread_uid(uid)?;
        let kept = capabilities(None)?;
        Ok(set_capabilities(None, CapabilitySets { effective: kept.permitted, ..kept })?)
    }
}

fn records(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.trim().split(':').collect())
}

/// To the kernel, the highest id means "unchanged".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn look_up(spec: &str) -> Result<(u32, u32, Vec<u32>, String)> {
        let passwd = "root:x:0:0:root:/root:/bin/sh\n\n# note\nann:x:1000:100::/home/ann:/bin/sh\r\n";
        let user = User::look_up(spec, passwd, "users:x:100:\nvideo:x:44:bob,ann\r\n")?;
        Ok((user.uid, user.gid, user.groups, user.home))
    }

    #[test]
    fn users_are_named_as_in_docker() {
        assert_eq!(look_up("ann"), Ok((1000, 100, vec![44], "/home/ann".into())));
        assert_eq!(look_up("1000"), look_up("ann"));
        assert_eq!(look_up("ann:video"), Ok((1000, 44, vec![], "/home/ann".into())));
        assert_eq!(look_up("7:8"), Ok((7, 8, vec![], "/".into())));
        for spec in ["bob", "ann:none", "4294967295", "-1"] {
            assert_eq!(look_up(spec).unwrap_err().code, Code::UnknownUser, "{spec}");
        }
    }

    const FILE: &str = "((ann|0|7|4294967295|é|,)?[:\n]){0,30}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_images_files_leave_a_child_with_the_guests_rights(
            spec in "(ann|0|7|4294967295|:){0,3}", passwd in FILE, groups in FILE,
        ) {
            if let Ok(user) = User::look_up(&spec, &passwd, &groups) {
                prop_assert!(![user.uid, user.gid].iter().chain(&user.groups).any(|&id| id == u32::MAX));
            }
        }
    }

    #[test]
    fn fuzz_user_files() {
        lifeboat_fuzz::text(&["ann:video|ann:x:1000:100::/home/ann:/bin/sh\r\n|video:x:44:bob,ann\n"], |text| {
            if let [spec, passwd, groups] = Vec::from_iter(text.splitn(3, '|'))[..]
                && let Ok(user) = User::look_up(spec, passwd, groups)
            {
                assert!(![user.uid, user.gid].iter().chain(&user.groups).any(|&id| id == u32::MAX));
            }
        });
    }
}

"""A real OpenSSH server and client, for the hosts of a test network."""

import shlex
import subprocess


class OpenSsh:
    def __init__(self, folder, program):
        self._folder, self._sshd = folder, program("sshd")
        # The host keys that an installation makes.
        for name, kind in [("host_rsa", "rsa"), ("host_ecdsa", "ecdsa"), ("host_ed", "ed25519"), ("id", "ed25519")]:
            subprocess.run([program("ssh-keygen"), "-q", "-N", "", "-t", kind, "-f", folder / name], check=True)
        subprocess.run([program("git"), "init", "-q", "--bare", folder / "repository"], check=True)
        settings = [
            *(f"HostKey {folder}/host_{kind}" for kind in ("rsa", "ecdsa", "ed")),
            f"AuthorizedKeysFile {folder}/id.pub",
            "StrictModes no", "PermitRootLogin yes", "PasswordAuthentication yes", "PidFile none", "LoginGraceTime 10",
            "KbdInteractiveAuthentication no", "Subsystem sftp internal-sftp", f"SetEnv HOME={folder}",
        ]  # fmt: skip
        (folder / "sshd_config").write_text("\n".join(settings) + "\n")
        (folder / "wrong").write_text("#!/bin/sh\necho not-the-password\n")
        (folder / "wrong").chmod(0o700)

    def server(self):
        run = f"exec {self._sshd} -D -E {self._folder}/log -f {self._folder}/sshd_config"
        # ip netns exec gives the command a mount namespace of its own.
        return ["sh", "-c", f"mount -t tmpfs none /run && mkdir /run/sshd && {run}"]

    def is_listening(self):
        return (log := self._folder / "log").exists() and "listening" in log.read_text()

    def client(self, kind, source, target, times, *settings):
        """It prints a line for each session that succeeds, and for "password" one for each that is refused."""
        folder, account = self._folder, f"root@{target}"
        settings = [
            f"BindAddress={source}", f"IdentityFile={folder}/id", f"UserKnownHostsFile={folder}/known_hosts",
            "StrictHostKeyChecking=no", "ConnectTimeout=2", "LogLevel=ERROR", *settings,
        ]  # fmt: skip
        options = shlex.join(["-F", "/dev/null", *(f"-o{setting}" for setting in settings)])
        asking = f"SSH_ASKPASS={folder}/wrong SSH_ASKPASS_REQUIRE=force"
        commands = {
            "ssh": f"ssh {options} {account} true",
            "scp": f"scp {options} {folder}/id.pub {account}:{folder}/copy",
            "sftp": f"sftp {options} -b /dev/null {account}",
            "git": f"GIT_SSH_COMMAND={shlex.quote(f'ssh {options}')} git ls-remote {account}:{folder}/repository",
            "password": f"{asking} ssh {options} -oPubkeyAuthentication=no -oNumberOfPasswordPrompts=1 {account} true "
            "2>&1 | grep -q 'Permission denied'",
        }
        # A block can cut a session off, and the client would then wait for minutes.
        once = f"timeout 20 sh -c {shlex.quote(commands[kind])} >/dev/null 2>&1 </dev/null"
        return ["sh", "-c", f"for n in $(seq {times}); do {once} || break; echo done; done"]

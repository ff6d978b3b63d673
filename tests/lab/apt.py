"""Real apt repositories of small, locally made packages."""

import shlex
from pathlib import Path

MAIN = "/srv/apt"


def offer(host, name, files=None, version="1.0", depends=None, repository=MAIN):
    """Adds a package to a repository in the host. `files` maps paths to the text of programs.

    Only the main repository is among apt's sources from the start.
    """
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: lab\n"
    control += f"Depends: {depends}\n" * bool(depends) + "Description: made for a test\n"
    source, deb = f"/srv/source/{name}_{version}", f"{name}_{version}.deb"
    for path, text in {"/DEBIAN/control": control, **(files or {})}.items():
        put(host, f"{source}{path}", text)
    host.run(f"""
        mkdir -p {repository} {MAIN}; touch {MAIN}/Packages; cd {repository}
        dpkg-deb -Znone --build {source} {deb}
        printf '%sFilename: ./{deb}\\nSize: %s\\nSHA256: %s\\n\\n' {shlex.quote(control)} \\
            $(stat -c %s {deb}) $(sha256sum <{deb} | cut -d' ' -f1) >>Packages
        printf 'deb [trusted=yes] file:%s ./\\n' {MAIN} /srv/debian \\
            >/etc/apt/sources.list.d/lab.list
    """)
    return f"{repository}/{deb}"


def serve(host, repository, address, *, is_signed=False):
    """Puts it at https://`address`. Only its maker could sign it, so apt may be told not to ask."""
    put(host, "/usr/local/lib/apt-https", stand_in("apt-https"))
    put(host, "/etc/apt/apt.conf.d/web", 'Dir::Bin::Methods::https "/usr/local/lib/apt-https";\n')
    if not is_signed:
        lax = "Acquire::AllowInsecureRepositories true;\nAPT::Get::AllowUnauthenticated true;\n"
        put(host, "/etc/apt/apt.conf.d/unsigned", lax)
    link = f"/srv/web/{address}"
    host.run(f'mkdir -p "$(dirname {link})"; ln -sfn {repository} {link}')


def stand_in(name):
    return (Path(__file__).parent / "stand_ins" / name).read_text()


def put(host, path, text):
    file = host.path(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)

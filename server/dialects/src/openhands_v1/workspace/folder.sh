# Readies the folder "$1" for an agent. If it is in a repository and "$2" is an id, prints a worktree's folder to use in
# its place. A repeat changes nothing more.
unset CDPATH
mkdir -p -- "$1" && cd -P -- "$1" || exit
if ! root=$(git rev-parse --show-toplevel 2>/dev/null); then
    # A repository that git cannot read must not be worked in as if it were a copy.
    [ -n "$2" ] && [ -e .git ] && { git rev-parse --show-toplevel; exit; }
    [ -z "$(ls -A)" ] && git init --quiet >/dev/null 2>&1
    exit 0
fi
[ -n "$2" ] || exit 0

for start in refs/remotes/origin/HEAD refs/heads/main refs/heads/master HEAD ''; do
    git rev-parse --verify --quiet "$start^{commit}" >/dev/null && break
done
# With no commit there is nothing to branch from.
[ -n "$start" ] || exit 0
worktree=/tmp/conversation-worktrees/$2/${root##*/}
[ -e "$worktree/.git" ] || git worktree add --quiet --no-track -B "openhands/$2" "$worktree" "$start" >&2 || exit
printf %s "$worktree${PWD#"$root"}"

# What the git routes ask of a sandbox. "$1" names a function, and the rest are its arguments: data, never code.
# Fields end with NUL. Outside a repository a function prints nothing.
export LC_ALL=C GIT_OPTIONAL_LOCKS=0
unset CDPATH

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

in_repository() {
    complaint=$(git rev-parse --git-dir 2>&1) && return
    case $complaint in *'ot a git repository'*) return 1 ;; *) fail "$complaint" ;; esac
}

enter() {
    case $1 in /*) cd "$1" ;; *) cd "./$1" ;; esac 2>/dev/null
}

commit() {
    git rev-parse --verify --quiet "$1^{commit}"
}

empty_tree() {
    git hash-object -t tree /dev/null
}

parent() {
    commit "$1^" || empty_tree
}

# What to compare with: "$1" if it is given, else where the work in this branch began.
base() {
    if [ "${1:-HEAD}" != HEAD ]; then
        commit "$1" || fail "there is no commit $1"
        return
    fi
    head=$(commit HEAD) || { empty_tree; return; }
    if [ -z "$1" ]; then
        # Once all is pushed, the branch's own commits are the changes.
        if pushed=$(commit "refs/remotes/origin/$(git symbolic-ref --quiet --short HEAD)"); then
            [ "$pushed" = "$head" ] && git diff --quiet HEAD -- || { echo "$pushed"; return; }
        fi
        git merge-base HEAD refs/remotes/origin/HEAD 2>/dev/null && return
        if trunk=$(commit refs/heads/main || commit refs/heads/master); then
            git merge-base --is-ancestor "$trunk" HEAD && head=$trunk
        fi
    fi
    echo "$head"
}

# A prefix; the untracked paths; an empty field; statuses and paths; an empty field.
section() {
    from=$(base "$2") || exit
    printf '%s\0' "$1"
    git ls-files -z --others --exclude-standard && printf '\0' || exit
    git diff -z --name-status --no-renames --relative "$from" -- && printf '\0' || exit
}

changes() {
    enter "$1" || return 0
    if in_repository; then section '' "$2"; fi
    for nested in */; do
        [ -e "./$nested.git" ] || continue
        (if enter "$nested" && in_repository; then section "$nested" "$2"; fi) || exit
    done
    return 0
}

commit_changes() {
    enter "$1" && in_repository || return 0
    to=$(base "$2") || exit
    printf '\0\0'
    git diff -z --name-status --no-renames "$(parent "$to")" "$to" --
}

commits() {
    enter "$1" && in_repository && commit HEAD >/dev/null || return 0
    git log -z --no-show-signature --format='%H%x00%h%x00%s%x00%an%x00%aI' -n "$2" HEAD --
}

# Passes on a file of "$1" bytes, as one field.
field() {
    [ "$1" -le "$limit" ] || fail "the file has $1 bytes, and a diff takes $limit at most"
    tr -d '\000'
    printf '\0'
}

stored() {
    git cat-file blob "$1:./$file" 2>/dev/null | field "$(git cat-file -s "$1:./$file" 2>/dev/null || echo 0)" || exit
}

# The file "$1" before and after: the commit "$3" if it is given, else from "$2" to now. "$4" is the most bytes.
versions() {
    case $1 in /*) path=$1 ;; *) path=$PWD/$1 ;; esac
    folder=${path%/*} limit=$4
    # Its folder may have been deleted with it.
    until enter "$folder/" || [ -z "$folder" ]; do folder=${folder%/*}; done
    file=${path#"$folder"/}
    if ! in_repository; then
        [ -e "./$file" ] || fail "there is no file $1"
    elif [ -n "$3" ]; then
        to=$(base "$3") || exit
        stored "$(parent "$to")"
        stored "$to"
    else
        from=$(base "$2") || exit
        stored "$from"
        if [ -f "./$file" ]; then
            field "$(wc -c <"./$file")" <"./$file"
        else
            [ "$(git cat-file -t "$from:./$file" 2>/dev/null)" = blob ] || fail "there is no file $1"
            printf '\0'
        fi
    fi
}

# The repository at "$1", or the only one just below it: its folder, the base, and what describes it.
describe() {
    enter "$1" || fail "cannot enter $1"
    wanted=$2
    set -- ./*/.git
    if [ ! -e .git ] && [ $# = 1 ] && [ -e "$1" ]; then enter "${1%.git}"; fi
    in_repository || fail "$PWD is not a git repository"
    branch=$(git symbolic-ref --quiet --short HEAD) || branch=DETACHED wanted=${wanted:-HEAD}
    from=$(base "$wanted") || exit
    printf '%s\0' "$PWD" "$from" "$(commit "$from" 2>/dev/null)" "$(commit HEAD)" "$branch"
}

# Git takes an untracked repository for one entry, or fails on it. With a file of it in the index, it is a plain folder.
open_new_repositories() {
    nothing=$(git hash-object -w /dev/null) || exit
    while git -c core.quotePath=false ls-files --others --exclude-standard -- . "$@" | grep '/$' >"$scratch/new"; do
        while IFS= read -r folder; do
            git update-index --add --cacheinfo "100644,$nothing,$folder.lifeboat-placeholder" || exit
        done <"$scratch/new"
    done
}

# Everything from "$2" to now as one patch, made in an index of its own. The rest are pathspecs: the first "$3" of them
# leave out only untracked files.
delta() {
    enter "$1" && scratch=$(mktemp -d) && index=$(git rev-parse --git-path index) || exit
    trap 'rm -rf "$scratch"' EXIT
    from=$2 for_untracked=$3
    shift 3
    export GIT_INDEX_FILE="$scratch/index"
    if [ -e "$index" ]; then cp -p "$index" "$GIT_INDEX_FILE" || exit; fi
    open_new_repositories "$@"
    git add -A -- . "$@" && git add -u || exit
    shift "$for_untracked"
    git diff --binary --cached --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/ "$from" -- . "$@"
}

command -v git >/dev/null || fail "the runtime's image has no git"
"$@"

# Prints four fields for each file of instructions, each ending in NUL: its owner, its folder, its path in that folder
# and its text. Takes the project's folder, the user's home, the most bytes of a file, and the folders of skills.
project=$1 home=$2 bytes=$3
shift 3

show() {
    [ -f "$2/$3" ] || return
    printf '%s\0%s\0%s\0' "$1" "$2" "$3"
    head -c "$bytes" <"$2/$3" | tr -d '\000'
    printf '\0'
}

# A folder with a SKILL.md is one skill, and its other files are that skill's own.
skills() (
    for path in "$2/$3"[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]; do
        [ -n "$3" ] && [ -f "$path" ] && show "$1" "$2" "${path#"$2"/}" && exit
    done
    for path in "$2/$3"*; do
        case ${path#"$2"/} in
            */*/*/*/* | [Rr][Ee][Aa][Dd][Mm][Ee].[Mm][Dd] | */[Rr][Ee][Aa][Dd][Mm][Ee].[Mm][Dd]) ;;
            *.[Mm][Dd]) show "$1" "$2" "${path#"$2"/}" ;;
            *) [ -d "$path" ] && skills "$1" "$2" "${path#"$2"/}/" ;;
        esac
    done
)

notes() {
    for path in "$1"/[Aa][Gg][Ee][Nn][Tt][Ss].[Mm][Dd] "$1"/[Aa][Gg][Ee][Nn][Tt].[Mm][Dd] \
        "$1"/[Cc][Ll][Aa][Uu][Dd][Ee].[Mm][Dd] "$1"/[Gg][Ee][Mm][Ii][Nn][Ii].[Mm][Dd] "$1"/.cursorrules; do
        show notes "$1" "${path##*/}"
    done
}

if [ -n "$project" ] && cd -- "$project" 2>/dev/null; then
    root=${PWD%/}
    until [ -e "$root/.git" ] || [ -z "$root" ]; do root=${root%/*}; done
    [ -e "$root/.git" ] || root=${PWD%/}
    folder=${PWD%/}
    while :; do
        notes "$folder"
        for name; do [ -d "$folder/$name" ] && skills project "$folder/$name" ""; done
        [ "$folder" != "$root" ] || break
        folder=${folder%/*}
    done
fi
if [ -n "$home" ]; then
    for name; do [ -d "$HOME/$name" ] && skills user "$HOME/$name" ""; done
fi
exit 0

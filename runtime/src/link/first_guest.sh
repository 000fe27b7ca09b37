# Carries out a file action where the guest does not know it: KIND PATH ARGUMENT...
# It prints fields that end in NUL. A status from 70 up stands for an error code.
kind=$1
case $2 in /*) path=$2 ;; *) path=${PWD%/}/$2 ;; esac
printf '\0file action\0%s\0%s\0' "$kind" "$path"
shift 2

exists() { [ -e "$1" ] || [ -L "$1" ]; }
is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }
# A link with a slash after it would stand for its folder.
bare() { while [ "$path" != / ] && [ "${path%/}" != "$path" ]; do path=${path%/}; done; }
refuse_mount_point() {
    if is_folder "$path" && { [ "$path" -ef / ] || [ "$(stat -c %d "$path")" != "$(stat -c %d "$path/..")" ]; }; then
        exit 74
    fi
}
[ "$kind" = mkdir ] || exists "$path" || exit 70

case $kind in
stat)
    stat -L -c '%f %s %u %g %Y' "$path" 2>/dev/null || stat -c '%f %s %u %g %Y' "$path" || exit
    printf '\0'
    [ ! -L "$path" ] || printf '%s\0' "$(readlink "$path")"
    ;;
mkdir)
    ! exists "$path" || [ -d "$path" ] || exit 72
    mkdir -p "$path"
    ;;
move)
    case $1 in /*) to=$1 ;; *) to=${PWD%/}/$1 ;; esac
    bare
    refuse_mount_point
    [ "$2" = true ] || ! exists "$to" || exit 72
    printf '%s\0' "$to"
    mkdir -p "$(dirname "$to")" && mv -fT "$path" "$to"
    ;;
remove)
    bare
    refuse_mount_point
    if ! is_folder "$path"; then
        rm -f "$path"
    elif [ "$1" = true ]; then
        rm -rf "$path"
    else
        [ -z "$(ls -A "$path")" ] || exit 73
        rmdir "$path"
    fi
    ;;
list)
    [ -d "$path" ] || exit 71
    cd "$path" || exit
    printf '%s\0' "$3"
    if [ "$2" = true ]; then hidden='.*'; else hidden=''; fi
    find . -mindepth 1 -maxdepth "$1" -name "$hidden" -prune -o -type d -print0 2>/dev/null || :
    ;;
esac

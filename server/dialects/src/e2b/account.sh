# Makes the account $1, with a home and sudo, unless the image has it. Some images lack useradd.
set -e
if ! grep -q "^$1:" /etc/passwd; then
    id=1000
    while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd; do id=$((id + 1)); done
    grep -q "^$1:\|^[^:]*:[^:]*:$id:" /etc/group || echo "$1:x:$id:" >>/etc/group
    [ ! -f /etc/shadow ] || grep -q "^$1:" /etc/shadow || echo "$1:*:::::::" >>/etc/shadow
    mkdir -p "/home/$1" /etc/sudoers.d
    echo "$1 ALL=(ALL) NOPASSWD:ALL" >"/etc/sudoers.d/e2b-$id"
    chown -R "$id:$id" "/home/$1"
    # Last, so that a run which was cut off is made again whole.
    echo "$1:x:$id:$id::/home/$1:/bin/bash" >>/etc/passwd
elif [ -d "/home/$1" ] && [ -z "$(ls -A "/home/$1")" ]; then
    chown "$1:" "/home/$1"
fi

#!/usr/bin/env bash
# Deletes the droplet that it runs on, at its deadline or once it has been idle, with no help from the user's computer.
# The lab lies on a volume, which outlives the droplet, so nothing has to be rescued first.
#
# Usage: guard.sh start|attach|check. cloud-init puts it in a folder beside remote.sh, with `token` and `order`. That has a
# line each for the API's address, the droplet's name, and the seconds that it may live and be idle.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
mapfile -t order <guard/order
api=${order[0]} name=${order[1]} life_seconds=${order[2]} idle_seconds=${order[3]}

say() {
    echo "$(date -u +%FT%TZ): $*"
}

# Without the volume the links lead nowhere, so no result can land on the droplet's own disk.
attach() {
    mkdir -p volume job
    [[ -L lab ]] || ln -s volume/lab lab
    [[ -L machine.txt ]] || ln -s volume/machine.txt machine.txt
    [[ -L job/log ]] || ln -sf ../volume/job.log job/log
    local tries=60
    until mountpoint -q volume || mount -o noatime LABEL=autoresearch volume; do
        ((--tries)) || return 1
        sleep 2
    done
    [[ -f job/words || ! -d volume/job ]] || cp -r volume/job/. job/
    mkdir -p volume/lab
}

# call METHOD PATH. The token is in no command line.
call() {
    printf 'Authorization: Bearer %s\n' "$(<guard/token)" |
        curl -sS --fail --max-time 60 -X "$1" -H @- --url "$api/v2/$2"
}

# A listing has the ids of images and the like too, so each number is looked up.
find_own_id() {
    local kind id
    [[ ! -s guard/id ]] || { cat guard/id && return; }
    for kind in gpus droplets; do
        for id in $(call GET "droplets?type=$kind&name=$name" | grep -oE '"id": ?[0-9]+' | tr -dc '0-9\n'); do
            [[ ! $(call GET "droplets/$id") =~ \"name\":\ ?\"$name\" ]] || { echo "$id" && return; }
        done
    done
    return 1
}

is_running() {
    [[ -f job/lock ]] && ! flock --nonblock --shared job/lock true
}

# An upload or a build counts as use while it writes, and so does each call of remote.sh.
is_idle() {
    ! is_running || touch guard/used
    [[ -z $(find guard/used cache source -newermt "@$(($(date +%s) - idle_seconds))" -print -quit 2>/dev/null) ]]
}

# A job that was cut short leaves no exit status.
wind_down() {
    say "$1, so the droplet deletes itself." >>job/log
    rm -rf volume/job
    mkdir volume/job && cp job/words job/exit volume/job/
    if is_running; then
        (cd lab && timeout 60 "$OLDPWD/source/build/autoresearch" stop --now)
        flock --wait 60 --shared job/lock true
    fi
    sync --file-system volume/
}

watch() {
    exec 8>>guard/lock
    flock --nonblock 8 || return 0
    echo $$ >guard/lock
    [[ -s guard/deadline ]] || echo $(($(date +%s) + life_seconds)) >guard/deadline
    touch guard/used
    local reason='' left id pid waited
    until [[ $reason ]]; do
        [[ -f guard/order ]] || return 0
        # On a full disk the deadline could not be written.
        left=$(($(cat guard/deadline) - $(date +%s)))
        [[ -s guard/deadline ]] || left=$((life_seconds - SECONDS))
        if ((left <= 0)); then
            reason="The deadline has come"
        elif is_idle; then
            reason="No job has run and no command has come for $idle_seconds s"
        else
            sleep $((left < 30 || idle_seconds < 30 ? 1 : 15))
        fi
    done
    touch guard/ending
    say "$reason"
    # Neither a job nor a disk that hangs may keep the droplet.
    wind_down "$reason" &
    pid=$!
    for ((waited = 0; waited < 1500; waited++)); do
        kill -0 $pid 2>/dev/null || break
        sleep 0.2
    done
    until [[ ! -f guard/order ]] || { id=$(find_own_id) && call DELETE "droplets/$id"; }; do
        say "The droplet is not deleted yet"
        sleep $((++failures < 30 ? failures : 30))
    done
}

case $1 in
start) setsid --fork bash guard/guard.sh watch >>guard/log 2>&1 </dev/null ;;
attach) attach ;;
check) call GET "droplets/$(find_own_id)" >/dev/null ;;
watch) failures=0 && watch ;;
esac

# Runs the image's Chromium, which reads the DevTools protocol on descriptor 3 and answers on 4. With an argument, it
# only prints where that is.
for name in chromium chromium-browser google-chrome google-chrome-stable chrome \
    "${PLAYWRIGHT_BROWSERS_PATH:-$HOME/.cache/ms-playwright}"/chromium*/chrome-*/chrome; do
    program=$(command -v "$name") && break
done
if [ $# -gt 0 ]; then
    printf %s "$program"
    exit
fi

# In memory, so that the profile is no part of the file history. A browser that was killed has left its own behind.
[ -w /dev/shm ] && place=/dev/shm || place=${TMPDIR:-/tmp}
for profile in "$place"/lifeboat-browser.*; do
    [ -d "/proc/${profile##*.}" ] || rm -rf "$profile" 2>/dev/null
done
profile=$place/lifeboat-browser.$$
rm -rf "$profile"

# Chromium's own sandbox needs rights that a container does not have.
XDG_CONFIG_HOME=$profile XDG_CACHE_HOME=$profile "$program" --headless --no-sandbox --remote-debugging-pipe \
    --user-data-dir="$profile" --window-size=1280,900 --disk-cache-size=1 --disable-dev-shm-usage --disable-gpu \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-extensions \
    --disable-default-apps --disable-breakpad --disable-features=BackForwardCache,Translate,OptimizationHints \
    --disable-gpu-shader-disk-cache --password-store=basic --mute-audio about:blank 3<&0 4>&1 </dev/null >&2
status=$?
rm -rf "$profile"
exit $status

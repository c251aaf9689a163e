# [ports] inside a guest, outside its sandbox. Perl, because a slim Debian has nothing else that can join a namespace.
#
#   watch FOLDER SERVE REACH   Runs until its input or FOLDER is gone. SERVE and REACH are lists of ports.
#                              Prints "up PORT" and "down PORT" as commands' servers come and go, and
#                              "call PORT ID" for each connection that the host is to take up at FOLDER/ID.socket.
#   enter PORT                 Joins its input and output to the command that listens at that port.
#   call FOLDER PORT           Joins them to the host.
use strict;
use POSIX ();

my $NS_GET_USERNS = 0xB701;
my $SETNS = (POSIX::uname())[4] eq 'x86_64' ? 308 : 268;

sub content {
    open my $file, '<', shift or return '';
    local $/;
    return <$file> // '';
}

# Reading a table of sockets takes milliseconds, so it is kept for a moment while their number stays the same.
my %tables;

sub sockets {
    my ($pid, $name) = @_;
    my $key = join ' ', $pid, $name, map content("/proc/$pid/net/$_") =~ /^TCP6?: inuse (\d+)/m, 'sockstat', 'sockstat6';
    %tables = (since => time) if time - $tables{since} > 3;
    return $tables{$key} //= content("/proc/$pid/net/$name");
}

# A process in the network of the command that serves a port, and the address there. Others only forward that port.
sub server {
    my ($port) = @_;
    my (%process, %passed_over);
    $passed_over{readlink '/proc/self/ns/net'} = 1;
    opendir my $proc, '/proc' or return;
    for my $pid (grep /^\d+$/, readdir $proc) {
        my $network = readlink "/proc/$pid/ns/net" or next;
        $process{$network} //= $pid;
        $passed_over{$network} = 1 if content("/proc/$pid/cmdline") =~ /^socat\0.*LISTEN:$port,.*\0PROXY:/;
    }
    my $listening = sprintf '^ *\d+: \w+:%04X \S+ 0A ', $port;
    for my $pid (map $process{$_}, grep !$passed_over{$_}, sort keys %process) {
        return ($pid, "TCP4:127.0.0.1:$port") if sockets($pid, 'tcp') =~ /$listening/m;
        return ($pid, "TCP6:[::1]:$port") if sockets($pid, 'tcp6') =~ /$listening/m;
    }
    return;
}

sub listener {
    my ($port, $action) = @_;
    my $child = fork // die "fork: $!";
    return $child if $child;
    exec 'socat', "TCP-LISTEN:$port,bind=127.0.0.1,reuseaddr,reuseport,nodelay,fork", "EXEC:perl $0 $action $port,nofork";
    POSIX::_exit(1);
}

sub watch {
    my ($folder, $serve, $reach) = @_;
    ($|, $^F, $SIG{PIPE}) = (1, 9, 'IGNORE');
    POSIX::dup2(1, 9);    # a listener's children have the connection as their output
    my %listeners = map { $_ => listener($_, "call $folder") } split ' ', $reach;
    while (-d $folder && !select my $input = "\x01", undef, undef, 0.2) {
        for my $port (split ' ', $serve) {
            my ($up) = server($port);
            if ($up && !$listeners{$port}) {
                $listeners{$port} = listener($port, 'enter');
                print "up $port\n";
            } elsif (!$up && (my $child = delete $listeners{$port})) {
                kill TERM => $child;
                waitpid $child, 0;
                print "down $port\n";
            }
        }
    }
    kill TERM => values %listeners;
}

sub enter {
    my ($pid, $address) = server(shift) or exit 1;
    open my $network, '<', "/proc/$pid/ns/net" or exit 1;
    syscall $SETNS, 0 + ioctl($network, $NS_GET_USERNS, 0), 0;
    syscall($SETNS, fileno $network, 0) == 0 or exit 1;
    exec 'socat', '-', "$address,nodelay";
}

sub call {
    my ($folder, $port) = @_;
    my $line = "call $port $$\n";
    POSIX::write(9, $line, length $line);
    exec 'socat', '-', "UNIX-LISTEN:$folder/$$.socket,unlink-early,accept-timeout=30";
}

my %actions = (watch => \&watch, enter => \&enter, call => \&call);
my $action = shift;
$actions{$action}->(@ARGV);
